"""Running a script on a host. Each module is one `Transport`."""
