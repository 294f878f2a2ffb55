(comment) @comment
(string) @string
[(string_content) (string_end) (escape_sequence)] @content

(expression_statement . (string)) @docstring
