; inherits: c

(raw_string_literal) @string
(raw_string_content) @content
