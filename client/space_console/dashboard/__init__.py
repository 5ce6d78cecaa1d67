"""`space ui`: `command` starts it, `web` checks requests, `views` asks the space, and `static` is the page."""
