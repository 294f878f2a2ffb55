(comment) @comment
[(string) (template_string)] @string
[(string_fragment) (escape_sequence)] @content
