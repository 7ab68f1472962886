"""The back end of `torch.compile`. It hands the ops around each product to the compiler."""
