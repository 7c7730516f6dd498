"""Model cards, saving and loading, and transfers to and from the Hugging Face Hub."""
