(comment) @comment
(string_value) @string
(string_content) @content
