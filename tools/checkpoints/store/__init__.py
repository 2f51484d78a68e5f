"""Where the contents of files are kept: a bare git repository for each project, and a trash beside it."""
