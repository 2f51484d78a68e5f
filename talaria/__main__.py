from talaria.launch import main

main()
