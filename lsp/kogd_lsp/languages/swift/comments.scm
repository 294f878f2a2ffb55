[(comment) (multiline_comment)] @comment
[(line_string_literal) (multi_line_string_literal) (raw_string_literal)] @string
[(line_str_text) (multi_line_str_text) (str_escaped_char) (raw_str_part) (raw_str_end_part)] @content
