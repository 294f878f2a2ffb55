[(comment) (marginalia)] @comment
(literal) @string
