"""The policy folder: what it holds, and how it is read and written safely."""
