"""What is known about names: versions, absences and listings."""
