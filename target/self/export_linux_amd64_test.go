package self

var VectorWidth = &vectorWidth
