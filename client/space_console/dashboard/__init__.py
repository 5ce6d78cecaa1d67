"""`space ui`: `command` starts it, `web` guards the way in, `views` asks the space, and `static` is the page."""
