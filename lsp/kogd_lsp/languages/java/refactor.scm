; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(static_initializer) @field.unnamed
(class_body (block) @field.unnamed)

(formal_parameter type: (_) @signature)
(spread_parameter) @signature

(expression_statement (method_invocation) @effect)
(assignment_expression left: (_) @effect)
(variable_declarator name: (_) @effect)
(throw_statement "throw" @effect)

([(line_comment) (block_comment)] @directive (#match? @directive "^/[/*] *(@\\w|\\$\\w|noinspection|NO[A-Z]+|[A-Za-z]+:[A-Za-z])"))
((line_comment) @directive.file (#match? @directive.file "^//(/usr/|[A-Z]{4,} )"))

[(block) (constructor_body)] @block
