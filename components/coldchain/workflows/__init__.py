"""The order of the work: exporting, reconciling and replaying, on the services that the settings name."""
