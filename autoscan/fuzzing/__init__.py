"""Random graphs, and campaigns that hunt for distinct failures in them."""
