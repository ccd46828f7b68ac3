"""The classes that tests derive from."""
