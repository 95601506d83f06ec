"""Files of records for `fastguide generate --prompts`, read and written a record at a time."""
