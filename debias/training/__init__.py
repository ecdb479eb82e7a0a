"""The pass over the training rows: it checks them, and finds gaps, rivals and unseen values."""
