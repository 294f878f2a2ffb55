; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(anonymous_initializer) @field.unnamed

(parameter (identifier) . (_) @signature)
(function_declaration [(user_type) (nullable_type)] @signature name: (_))

(block (call_expression . (_) @effect))
(assignment left: (_) @effect)
(property_declaration (variable_declaration (identifier) @effect))
(throw_expression "throw" @effect)

((line_comment) @directive (#match? @directive "^// ?(noinspection|ktlint-|language=)"))

(block) @block
(shebang) @shebang
