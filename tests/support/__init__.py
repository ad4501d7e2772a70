"""What tests share. None of it is part of the product."""
