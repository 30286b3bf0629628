"""What an audit or an alert rule concludes from what it is shown. Nothing here imports Django."""
