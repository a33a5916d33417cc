"""Text generation beside llama.cpp."""
