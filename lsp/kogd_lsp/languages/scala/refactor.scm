; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(template_body
  [(call_expression) (infix_expression) (field_expression) (assignment_expression) (if_expression) (for_expression)
   (import_declaration) (export_declaration) (extension_definition) (given_definition !name)] @field.unnamed)

(parameter type: (_) @signature)
(object_definition "object" @signature @signature.role)

(extension_definition) @branch

[(block (call_expression function: (_) @effect)) (indented_block (call_expression function: (_) @effect))]
(assignment_expression left: (_) @effect)
[(val_definition pattern: (_) @effect) (var_definition pattern: (_) @effect)]
(throw_expression "throw" @effect)

((comment) @directive (#match? @directive "^// ?(scalafix:|scalastyle:|format:|noinspection)"))
((comment) @directive.file (#match? @directive.file "^//> "))

[(block) (indented_block)] @block
(package_clause body: (_) @module)
