"""What a store's annotations may lack or have wrong."""
