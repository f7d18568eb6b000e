"""A reader for each dataset format. None of them writes to a dataset."""
