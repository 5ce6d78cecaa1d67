"""What server and SDK agree on: messages, schemas, rows, errors and limits."""
