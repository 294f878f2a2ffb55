(comment) @comment
(raw_string_literal) @string
(raw_string_literal_content) @content
