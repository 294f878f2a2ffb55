(comment) @comment
[(string) (encapsed_string) (heredoc) (nowdoc)] @string
[(string_content) (escape_sequence) (heredoc_body) (nowdoc_body) (nowdoc_string)] @content
