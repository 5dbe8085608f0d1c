"""Maps and charts. No module here fits a model."""
