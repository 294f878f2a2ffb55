(comment) @comment
[(string) (raw_string) (ansi_c_string) (heredoc_redirect)] @string
[(string_content) (heredoc_body) (heredoc_content)] @content
