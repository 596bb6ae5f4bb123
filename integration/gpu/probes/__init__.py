"""Small experiments that each answer a question about the driver, or librefit on it."""
