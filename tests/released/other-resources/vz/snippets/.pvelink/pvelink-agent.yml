@administrator
