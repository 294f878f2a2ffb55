; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(field_declaration !name type: (_) @field)
(interface_type (type_elem) @field)

(expression_statement (call_expression function: (_) @effect))
(defer_statement (call_expression function: (_) @effect))
(go_statement (call_expression function: (_) @effect))
(assignment_statement left: (expression_list (_) @effect))
(short_var_declaration left: (expression_list (_) @effect))
(if_statement initializer: (_ right: (expression_list (call_expression function: (_) @effect))))

((comment) @directive (#match? @directive "^//([a-z0-9]+:\\S|(export|extern|line) |nolint| ?\\+\\w)"))

(block) @block
(statement_list) @statements
