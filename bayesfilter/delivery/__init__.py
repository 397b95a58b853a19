"""Delivery to the next hop: the SMTP and LMTP client, and the DATA framing and replies shared with the server."""
