(comment) @comment
(string) @string
[(string_content) (comment_content) (escape_sequence)] @content
