[(comment) (block_comment)] @comment
[(string) (interpolated_string)] @string
