"""The GPU check: every test and benchmark that needs a GPU, in one run of bounded length."""
