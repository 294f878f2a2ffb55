(comment) @comment
(string_literal) @string
[(string_content) (escape_sequence)] @content
