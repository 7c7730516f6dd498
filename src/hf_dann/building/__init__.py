"""Model construction from vectors and encoders, and automatic selection of the extractor and encoder."""
