- replies:
    - text: I will run the test first.
      calls: [{name: execute, args: {command: sh test.sh}}]
    - calls: [{name: grep, args: {pattern: uniq, output_mode: content}}]
    - text: "`uniq` counts only neighbours, so the lines must be sorted first."
      calls: [{name: edit_file, args: {file_path: tally.sh, old_string: 'uniq -c "$1"', new_string: 'sort "$1" | uniq -c'}}]
    - calls: [{name: execute, args: {command: "echo '- Equal lines are counted together, wherever they are.' >> CHANGES.md"}}]
    - calls: [{name: execute, args: {command: sh test.sh}}]
    - text: The test passes now. tally.sh did not sort its input.
