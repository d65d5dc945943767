"""Model bundles: their format, storage, migration, download and export."""
