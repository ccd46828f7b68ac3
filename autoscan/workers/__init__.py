"""Every child process: the pool, the fork server, remote calls."""
