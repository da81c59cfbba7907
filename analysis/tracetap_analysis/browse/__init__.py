"""What the web app shows, as plain data: traffic over time, the timeline, requests and sessions."""
