"""The image, the chart and the systemd unit of samplecfg/, as far as they run with no container and no systemd."""
