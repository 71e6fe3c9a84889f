"""`fleetmend init`: a config and a samconfig.toml, from five answers and the tools' variables."""
