; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

[(if_statement) (elif_clause) (else_clause) (case_item)] @branch

(command_name) @effect
(variable_assignment name: (_) @effect)

((comment) @directive (#match? @directive "^# ?shellcheck "))
((comment) @directive.file (#match? @directive.file "^#(!|SBATCH|PBS|compdef)"))

(compound_statement) @block
