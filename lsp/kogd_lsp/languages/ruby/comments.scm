(comment) @comment
[(string) (heredoc_body) (regex) (subshell)] @string
[(string_content) (heredoc_content) (escape_sequence)] @content
