(comment) @comment
[(string_literal) (verbatim_string_literal) (raw_string_literal) (interpolated_string_expression)] @string
[(string_literal_content) (string_content) (raw_string_content) (escape_sequence)] @content
