; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(ordered_field_declaration_list type: (_) @field.positional)

((attribute_item) @signature @signature.role (#match? @signature "^#\\[cfg\\("))
(impl_item "impl" @signature @signature.role)

(impl_item) @branch

(expression_statement
  [(call_expression function: (_) @effect)
   (try_expression (call_expression function: (_) @effect))
   (await_expression (call_expression function: (_) @effect))
   (macro_invocation macro: (_) @effect)])
(assignment_expression left: (_) @effect)
(compound_assignment_expr left: (_) @effect)
(let_declaration pattern: (_) @effect)

((line_comment) @directive (#match? @directive "^// ?(SAFETY:|[a-z]+:\\S)"))

(block) @block
(mod_item body: (_) @module @module.isolated)
