"""The spacegrid server."""
