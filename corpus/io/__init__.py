"""File access: locations, credentials, retries, archives, compression and input discovery."""
