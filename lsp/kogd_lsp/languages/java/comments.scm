[(line_comment) (block_comment)] @comment
(string_literal) @string
[(string_fragment) (multiline_string_fragment) (escape_sequence)] @content
