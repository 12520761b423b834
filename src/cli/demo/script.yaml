- replies:
    - text: The tally skill fits, so I will read it.
      calls: [{name: read_file, args: {file_path: {skill}}}]
    - calls: [{name: write_file, args: {file_path: items.txt, content: "rope\nanchor\nrope\nsail\nanchor\nrope\n"}}]
    - calls: [{name: execute, args: {command: {command}}}]
    - text: There are 3 ropes, 2 anchors and 1 sail.
